"""Differential privacy: accounting, the ledger, randomness, statements and the audit. It knows no model."""
