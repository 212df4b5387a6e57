"""What a problem and an answer are. This package describes and checks; it never solves."""
