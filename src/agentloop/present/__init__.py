"""What the reports, the inspector and the commands all say, before each draws it its own way."""
