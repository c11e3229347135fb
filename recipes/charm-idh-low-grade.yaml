extends: charm-malignancy
description: CHARM on frozen sections. IDH mutation in gliomas of histological grade 2 or 3.
tasks:
  idh: {classes: [wildtype, mutant], level: patient}
where: {grade: [2, 3]}
