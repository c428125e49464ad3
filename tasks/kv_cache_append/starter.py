"""Right but slow: several launches work out the rows, and each cache gets a scatter of its own.

Use one launch, in which a program looks up its token's page and copies 16 bytes a thread.
"""


def kernel_function(k, v, k_cache, v_cache, table, sequences, positions):
    page_size = k_cache.shape[1]
    slots = table[sequences, positions // page_size].long() * page_size + positions % page_size
    k_cache.view(-1, *k.shape[1:]).index_copy_(0, slots, k)
    v_cache.view(-1, *v.shape[1:]).index_copy_(0, slots, v)
