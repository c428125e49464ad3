# Recorded calls. Their shapes are in calls.json.
"""Softmax, as the model calls it."""

# KEEP_RANGE, CONSTANT, INPLACE and TOLERANCE can be declared here, as in any task.
# The reference is the original code, of which this is a copy to read:
#
# class Softmax(torch.nn.Module):
#     def forward(self, x):
#         return x.softmax(-1)
