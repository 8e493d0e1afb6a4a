"""Image generation. torch and diffusers are imported only by the generators that need them."""
