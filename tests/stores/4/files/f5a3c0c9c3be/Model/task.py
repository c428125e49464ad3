# Recorded calls. Their shapes are in calls.json.
"""Model, as the model calls it."""

# KEEP_RANGE, CONSTANT, INPLACE and TOLERANCE can be declared here, as in any task.
# The reference is the original code, of which this is a copy to read:
#
# class Model(torch.nn.Module):
#     def __init__(self):
#         super().__init__()
#         self.scale, self.softmax = torch.nn.Parameter(torch.randn(16)), Softmax()
#
#     def forward(self, x):
#         return self.softmax(x * self.scale)
