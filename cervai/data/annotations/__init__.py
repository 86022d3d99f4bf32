"""What people drew on images: QuPath's GeoJSON, and the formats that are only recognised."""
