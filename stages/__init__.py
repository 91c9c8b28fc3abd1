"""The stages of swm, each a plain function, and the packages they share."""
