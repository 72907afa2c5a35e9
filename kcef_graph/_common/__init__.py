"""What every subject needs: errors, type aliases, seeds, workers and text."""
