"""The record that every data set is read into."""
