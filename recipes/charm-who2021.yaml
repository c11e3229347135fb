extends: charm-malignancy
description: CHARM on frozen sections. The three adult diffuse glioma types of WHO 2021.
tasks:
  who2021: {derive: who2021, level: patient}
