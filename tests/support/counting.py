"""Synthetic tracks in a 200x200 video, for tests of `lo.count`."""

import lookonce as lo

VERTICAL_LINE = (100, 0, 100, 200)
CENTRAL_ZONE = (80, 0, 120, 200)


def make_tracked_result(rows, **fields):
    """Each row is (track id, x, y) or (track id, x, y, class name), for the bottom center of a 20x45 box (size 30)."""
    boxes = [[x - 10, y - 45, x + 10, y] for _, x, y, *_ in rows]
    names = [row[3] if len(row) > 3 else "person" for row in rows]
    defaults = {"width": 200, "height": 200, "ids": [row[0] for row in rows], "model": "synthetic"}
    return lo.Found(names=names, scores=[0.9] * len(rows), boxes=boxes, **(defaults | fields))


def make_video_results(rows_by_frame, fps=25, source="clip.mp4", **fields):
    return [
        (lo.Frame(source, index, index / fps), make_tracked_result(rows, **fields))
        for index, rows in enumerate(rows_by_frame)
    ]


def make_single_track(x_positions, y=100, **options):
    """Return the results for one track. It is missing from the frames whose position is None."""
    return make_video_results([[] if x is None else [(1, x, y)] for x in x_positions], **options)


def count_crossings(results, line=VERTICAL_LINE, **options):
    """Return the totals of the line's two directions."""
    counts = lo.count(results, line=line, **options)
    return tuple(counts[direction] for direction in counts.places["clip.mp4"][0].directions)
