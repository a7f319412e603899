"""The fast Delphes reader: files (`file`), chosen entries of many files (`rows`), lazy arrays (`schema`)."""
