"""Reading archives, compressed files and text into JSON values, for any log format."""
