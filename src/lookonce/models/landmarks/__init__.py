"""Landmark models for faces, hands, bodies and whole people, and the two-stage cascade that they share."""
