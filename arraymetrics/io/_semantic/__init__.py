"""The reader of directories of PNG label maps."""
