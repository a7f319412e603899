"""The card, the searches, the stages, statistics, plots, the report and the command line."""
