"""Tables as people save them: CSV, TSV, xlsx and Parquet."""
