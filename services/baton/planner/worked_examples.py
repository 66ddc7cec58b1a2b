"""The turns that open a small model's `compute` step.

Without them it pads its program, prints many numbers, or writes only comments.
"""

_COUNTING = """\
```python
vowels = [letter for letter in "strawberry" if letter in "aeiou"]
print(len(vowels))
```"""

_STORY = (
    "Ann buys 3 pens at $2 each, and a bag that costs $5 more than a pen. "
    "Bo spends twice as much as Ann. They had $50. How much is left?"
)

_ARITHMETIC = """\
```python
pens_cost = 3 * 2
bag_cost = 2 + 5
ann_spends = pens_cost + bag_cost
bo_spends = 2 * ann_spends
answer = 50 - ann_spends - bo_spends
print(answer)
```"""

WORKED_EXAMPLES = [
    {"role": "user", "content": 'How many vowels are in "strawberry"?'},
    {"role": "assistant", "content": _COUNTING},
    # Shown only programs, it answers a result with yet another.
    {"role": "user", "content": "Result:\n2\n\nNow give me the final answer."},
    {"role": "assistant", "content": "There are 2 vowels."},
    {"role": "user", "content": _STORY},
    {"role": "assistant", "content": _ARITHMETIC},
    {"role": "user", "content": "Result:\n11\n\nNow give me the final answer."},
    {"role": "assistant", "content": "$11 is left."},
]
