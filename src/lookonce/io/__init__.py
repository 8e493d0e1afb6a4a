"""Result files (JSON Lines, Parquet, CSV, COCO, MOT) and annotated copies of images and videos."""
