# Knapper's settings for one build. To repeat it, with or without changes:
#     knapper convert MODEL --settings THIS_FILE
# Flags overrule this file. Delete a decision to leave it to the effort again.

format: 1
target: rk3588
std: [[64.0]]
