"""The explorer, as a widget and as a page. Its JavaScript and CSS are in `assets/`."""
