"""Reports, IGVM files and intermediates that a test makes or alters."""
