"""Speed and accuracy beside peers. Run each as `python -m validation.benchmarks.NAME`."""
