"""The multiplicative updates of the MCA paper."""
