"""Process definitions to Delphes files."""
