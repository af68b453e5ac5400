"""The shipped plugins, one folder for each seam. They use only what a third party can use."""
