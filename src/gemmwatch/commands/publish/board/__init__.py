"""The board: a static page that draws what these modules have judged and worded."""
