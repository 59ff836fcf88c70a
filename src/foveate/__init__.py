"""An exact, fast harness for training-free vision-language methods."""
