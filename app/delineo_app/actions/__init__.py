"""The handlers of the window's menus, one module a menu."""
