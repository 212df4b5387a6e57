"""What is known of each level apart from the targets, as named blocks of features."""
