extends: charm-malignancy
description: CHARM on frozen sections. Seven genetic markers, within gliomas of histological grade 2 or 3.
tasks:
  atrx: {classes: [wildtype, mutant], level: patient, optional: true}
  tp53: {classes: [wildtype, mutant], level: patient, optional: true}
  cic: {classes: [wildtype, mutant], level: patient, optional: true}
  cdkn2ab: {classes: [intact, deleted], level: patient, optional: true}
  codeletion: {classes: [intact, codeleted], level: patient, optional: true}
  egfr: {classes: [normal, amplified], level: patient, optional: true}
  chr7_10: {classes: [absent, present], level: patient, optional: true}
where: {grade: [2, 3]}
