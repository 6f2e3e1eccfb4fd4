"""The search engines. `base.Engine` is their interface, and `choice.Engines` picks among them."""
