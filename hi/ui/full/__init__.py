"""Full-screen front ends. A widget makes rows of styled text, and one canvas paints them."""
