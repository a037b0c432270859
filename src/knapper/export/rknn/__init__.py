"""Real .rknn files, through Rockchip's compiler."""
