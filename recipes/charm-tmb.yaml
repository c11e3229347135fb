extends: charm-malignancy
description: CHARM on frozen sections. Tumour mutational burden from images, age and sex, against age and sex alone.
tasks:
  tmb_group: {column: tmb, cuts: {low: 0, medium: 1, high: 2}, level: patient} # Mutations per megabase.
second_stage: {task: tmb, covariates: [age, sex], label: {regression: true}}
