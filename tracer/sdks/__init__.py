"""The providers' SDKs. Every use of their private attributes is here."""
