"""Networks, their preprocessing, and the bundle that stores them."""
