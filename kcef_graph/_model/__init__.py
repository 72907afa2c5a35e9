"""What users hold and call. Its methods only delegate."""
