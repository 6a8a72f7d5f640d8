"""Line-based comparison of file versions: alignment, unified diffs and reverting one change."""
