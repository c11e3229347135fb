extends: charm-malignancy
description: CHARM on frozen sections. Histological grades 2 and 3 against grade 4.
tasks:
  grade: {classes: [low, high], values: {2: low, 3: low, 4: high}}
