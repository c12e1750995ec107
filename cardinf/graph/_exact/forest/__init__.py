"""Trees of binary factors that hold count factors, by one pass of messages up and one down.

Given the rest of such a tree, a count's variables are independent. So each count takes the routes
of `Cardinality`, which are many times faster than a contraction, however many there are. A *nest*
of counts, in which any two are disjoint or one lies inside the other, acts as one factor.
"""
