"""The analog model: weights as cell levels, inputs as reads, imperfect devices, and ADCs."""
