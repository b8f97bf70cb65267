"""Confidential serverless computing on AMD SEV-SNP."""
