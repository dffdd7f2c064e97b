"""Text as token ids: chat templates, packed rows and mixtures of data sets."""
