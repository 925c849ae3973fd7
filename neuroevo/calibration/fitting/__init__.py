"""The method of simulated moments: observed series, their moments, and the settings that agree with them."""
