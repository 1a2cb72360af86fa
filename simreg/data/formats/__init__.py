"""One module per family of formats. Each opens a source as a `RawTable`."""
