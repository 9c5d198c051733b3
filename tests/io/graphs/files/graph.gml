graph [
  directed 1
  node [ id 0 label "rain " ]
  node [ id 1 label " hose" ]
  node [ id 2 label "wet" ]
  node [ id 3 label "slip" ]
  node [ id 4 label "sun" ]
  edge [ source 0 target 2 ]
  edge [ source 1 target 2 ]
  edge [ source 2 target 3 ]
]
