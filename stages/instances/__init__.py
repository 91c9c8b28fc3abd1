"""Instance segmentation of vehicles, cyclists and people, from the detections that anonymization uses."""
