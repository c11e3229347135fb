extends: charm-idh-low-grade
description: CHARM on frozen sections. IDH mutation in gliomas of histological grade 4.
where: {grade: [4]}
