description: Glioma grade 2, 3 or 4 from nuclear morphometry, texture and Ki-67, with a LIME explanation of each case.
command: grade
grades: [2, 3, 4]
families: [visual, sub_visual, ki67]
keep: {visual: 11, sub_visual: 15}
models: [forest, boosting, svm, network]
split: {ratios: [0.75, 0, 0.25], repeats: 30}
