extends: charm-malignancy
description: CHARM on frozen sections. Three subtypes of IDH-mutant glioma.
tasks:
  idh_mutant_subtype: {derive: idh_mutant_subtype} # Grade may differ between a patient's slides.
