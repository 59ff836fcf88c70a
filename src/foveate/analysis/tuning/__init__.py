"""`foveate tune`: search a method's settings on some images, and test the winner on the others."""
