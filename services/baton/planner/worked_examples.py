"""The turns that open a small model's `compute` step.

Without them it pads its program, prints many numbers, or writes only comments.
"""

_PROGRAMS = {
    'How many vowels are in "strawberry"?': """\
vowels = [letter for letter in "strawberry" if letter in "aeiou"]
print(len(vowels))""",
    "Ann buys 3 pens at $2 each, and a bag that costs $5 more than a pen. "
    "Bo spends twice as much as Ann. They had $50. How much is left?": """\
pens_cost = 3 * 2
bag_cost = 2 + 5
ann_spends = pens_cost + bag_cost
bo_spends = 2 * ann_spends
money_left = 50 - ann_spends - bo_spends
print(money_left)""",
}

WORKED_EXAMPLES = [
    turn
    for question, program in _PROGRAMS.items()
    for turn in (
        {"role": "user", "content": question},
        {"role": "assistant", "content": f"```python\n{program}\n```"},
    )
]
