"""F-NMTF: communities of the rows and columns of one link."""
